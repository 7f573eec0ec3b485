"""The program that `make run` runs in a microVM."""

import getpass
import platform
import socket

print(f"Hello from {socket.gethostname()}, as {getpass.getuser()}, on Linux {platform.release()}.")
print("6 x 7 =", 6 * 7)
