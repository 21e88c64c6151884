"""Embeds a text file in C++."""

load("@rules_cc//cc:defs.bzl", "cc_library")

def cc_embedded_text(name, src):
    """Makes a library that provides SRC.inc: the file as one string literal.

    Args:
      name: the library's name.
      src: a text file in this package.
    """
    native.genrule(
        name = name + "_literal",
        srcs = [src],
        outs = [src + ".inc"],
        cmd = """{ printf 'R"embedded('; cat $<; echo ')embedded"'; } > $@""",
    )
    cc_library(name = name, textual_hdrs = [src + ".inc"])
