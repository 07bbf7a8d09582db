"""Apply a patch, run the tests, read their outcomes, grade."""
