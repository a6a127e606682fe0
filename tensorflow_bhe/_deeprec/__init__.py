"""The functions that mirror DeepRec's."""
