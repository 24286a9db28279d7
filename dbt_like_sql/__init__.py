"""The SQL models. One SELECT a file; the file name is the name of the table and of the asset."""
