"""The release number, for `baton --version`, the library and the packages."""

VERSION = "0.1.0"
