"""CMakeLists.txt writes this module as it builds the package."""

VERSION: str
SOURCE_DIGEST: str  # The same for every build of one source.
