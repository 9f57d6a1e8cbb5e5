"""The asyncio client, and the source of the blocking one.

`scripts/generate_blocking.py` turns each module here into its twin in `sandgate._blocking`,
except `transport` and `concurrency`, which hold all that differs. So only those two may import
asyncio. Run the script after a change.
"""
