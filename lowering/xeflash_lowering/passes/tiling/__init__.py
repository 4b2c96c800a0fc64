"""Cut a kernel into the tiles that its workers hold."""
