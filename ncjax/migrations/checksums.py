"""What each format's checksum covers besides the arrays."""


def checked_text(metadata: str, version: int) -> str:
    """The metadata and the version, which says how to read the rest. Format 1 left the version out."""
    return metadata if version == 1 else f"{version}{metadata}"
