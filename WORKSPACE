workspace(name = "baton")

load("//tools/bazel:offline.bzl", "offline_repositories")

offline_repositories()

load("//tools/bazel:system.bzl", "baton_dependencies")

baton_dependencies()
