"""Turns a Dockerfile, an image or an archive into a root filesystem. Its steps run only in a microVM."""
