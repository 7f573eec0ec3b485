"""What the log says of folders that were copied."""

from stockade_gateway.core.events import Event


class FolderWritten(Event, name="sandbox.folder_written", action="sandbox.write_folder", about="sandbox"):
    bytes: int


class FolderRead(Event, name="sandbox.folder_read", action="sandbox.read_folder", about="sandbox"):
    bytes: int
