"""Ships the fixes the second way: as patches, and as wheels built with them."""
