"""The asyncio SDK. `make generate` derives the blocking one, `stockade.sync`, from these files."""
