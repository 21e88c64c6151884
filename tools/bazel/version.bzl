"""The release number, for `baton --version`, the library and the packages."""

VERSION = "0.2.0"
