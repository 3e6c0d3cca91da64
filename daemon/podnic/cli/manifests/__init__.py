"""The files that users write: from bytes to checked objects, into the store, and back out."""
