"""The xeflash compiler: a program in, an artifact out. It knows targets, but no device."""
