"""File input and output: readers, writers and `.npz` archives."""
