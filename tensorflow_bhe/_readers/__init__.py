"""What turns keys into vectors. Each kind of storage is one reader, which a layer holds."""
