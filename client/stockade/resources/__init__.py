"""What the gateway says about each feature, shared by the blocking and the asyncio SDK."""
