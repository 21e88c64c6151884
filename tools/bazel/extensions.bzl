"""baton_dependencies, for Bzlmod."""

load(":system.bzl", "baton_dependencies")

def _system_impl(ctx):
    overrides = {}

    # The root module comes first, and has the last word.
    for module in ctx.modules:
        for tag in module.tags.override:
            overrides.setdefault(tag.name, [str(target) for target in tag.targets])
    baton_dependencies(**overrides)

system = module_extension(
    doc = "Declares the libraries that baton takes from the distribution.",
    implementation = _system_impl,
    tag_classes = {"override": tag_class(
        doc = "Uses `targets` in place of the library `name`, such as absl.",
        attrs = {
            "name": attr.string(mandatory = True),
            "targets": attr.label_list(mandatory = True),
        },
    )},
)
