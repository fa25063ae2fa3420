"""What sets a photo apart from the scene: its tone, its blur, passers-by, and an error in its pose."""
