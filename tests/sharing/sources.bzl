"""Gives a library's sources, so that they can be compiled again with other flags."""

_SourcesInfo = provider("The srcs and hdrs of a target and its deps.", fields = ["files"])

def _collect_impl(target, ctx):
    if target.label.workspace_name or ctx.rule.kind != "cc_library":
        return [_SourcesInfo(files = depset())]
    return [_SourcesInfo(files = depset(
        ctx.rule.files.srcs + ctx.rule.files.hdrs,
        transitive = [dep[_SourcesInfo].files for dep in ctx.rule.attr.deps],
    ))]

_collect = aspect(implementation = _collect_impl, attr_aspects = ["deps"])

def _sources_of_impl(ctx):
    return [DefaultInfo(files = ctx.attr.library[_SourcesInfo].files)]

sources_of = rule(
    doc = "The files of `library` and of all in this workspace that it depends on.",
    implementation = _sources_of_impl,
    attrs = {"library": attr.label(aspects = [_collect])},
)
