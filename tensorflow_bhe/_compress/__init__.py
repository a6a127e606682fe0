"""`bhe.compress`: finds a model's embeddings, weighs their errors on data, and replaces them."""
