"""The torch, batched and native engines, which differ only in speed."""
