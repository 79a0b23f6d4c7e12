#!/usr/bin/env python3
"""Writes each word with a count of 1."""

import sys


def main() -> None:
    write = sys.stdout.write
    for line in sys.stdin:
        for word in line.split():
            write(f"{word}\t1\n")


if __name__ == "__main__":
    main()
