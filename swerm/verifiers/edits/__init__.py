"""What a patch does to the code, in a form that can be compared with other patches. It works for any language."""
