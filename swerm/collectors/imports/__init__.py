"""Imports other people's runs into a store. `importer` takes these steps in order:

1. `files/` finds the files, and tells from their paths and their starts what each is.
2. `read/` makes attempts of them, with one reader from `formats/` for each kind of log.
3. `join/` gives each attempt its verdict, and finds the rows that are one attempt.
4. `write/` brings the store's rows, labels and retirements into line with that.

`stored_rows` is what the store held before, `ledger` accounts for every file, and `summary` counts what happened.
"""
