"""From users' arguments and IDs to the keys and batches that the ops take."""
