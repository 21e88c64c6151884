#!/usr/bin/env bash
# Checks that each C or C++ block of the manual is a run of whole lines from a file
# in docs/examples or tests/adapters, where it is compiled and run. Only indentation may differ.

set -euo pipefail

awk '
  { sub(/^ +/, "") }

  FILENAME !~ /\.md$/ {
    examples[FILENAME] = examples[FILENAME] "\n" $0
    next
  }

  start && /^```/ {
    found = 0
    for (file in examples) found += index(examples[file] "\n", block "\n") > 0
    if (!found) print "No example holds these lines:" block
    print found ? "[       OK ]" : "[  FAILED  ]", start
    failed += !found
    ++checked
    start = ""
  }
  start { block = block "\n" $0 }
  tolower($0) ~ /^``` *(c$|cpp|cc|cxx|c\+\+)/ {
    start = FILENAME ":" FNR
    block = ""
  }

  END {
    if (start) print "The block at " start " has no end."
    if (!checked) print "The manual has no C++ block."
    exit failed || start || !checked
  }
' docs/examples/{*.c,*.cc,service/*.cc} tests/adapters/{,slow/}*.cc README.md docs/*.md
