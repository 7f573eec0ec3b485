"""The blocking SDK, generated from `stockade.aio`."""
