"""A site's sitecustomize that also runs the next one on the path."""

import sys

NAME = "site"
print("it runs")
own = sys.modules.pop("sitecustomize")
import sitecustomize  # noqa: E402, F401

sys.modules["sitecustomize"] = own
