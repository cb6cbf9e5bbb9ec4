"""Files in the data folder: the blob store, the encryption keys, atomic writes, and owner-only permissions."""
