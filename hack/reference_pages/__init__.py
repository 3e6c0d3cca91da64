"""The pages of docs/reference. Names, types, defaults and limits all come from the code."""
