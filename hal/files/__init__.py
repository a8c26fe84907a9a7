"""Reading and writing users' files, with errors that name them."""
