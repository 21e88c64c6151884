#!/usr/bin/env bash
# Runs a command whose threads glibc does not register for rseq.

GLIBC_TUNABLES=glibc.pthread.rseq=0 exec "$@"
