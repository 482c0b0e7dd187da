"""Plants regressions in uninstrumented code, and counts how often the culprit is named first.

Usage: python benchmarks/attribution.py
"""

import re

from suite import Suite

HEADER = """\
import copy, functools, json, re, statistics, time
ROWS = [{"id": n, "name": f"row {n % 97}", "tags": ["a", "b"]} for n in range(300)]
NUMBERS = [n * 7919 % 1009 for n in range(900)]

def checksum():
    return sum(n * n for n in NUMBERS)

def render():
    return "".join(f"<td>{row['name']}</td>" for row in ROWS)
"""
# The culprit's decorator and body, before and after. Each runs among innocent functions.
PLANTED = {
    "extra_call": ("return render()", "render(), render(), render()\n    return render()"),
    "quadratic_loop": (
        "seen = set()\n    return [n for n in NUMBERS if n not in seen and not seen.add(n)]",
        "seen = []\n    return [n for n in NUMBERS if n not in seen and not seen.append(n)]",
    ),
    "lost_cache": (
        "@functools.cache\nreturn sorted(ROWS * 9, key=str)",
        "return sorted(ROWS * 9, key=str)",
    ),
    "slower_library_call": (
        "return statistics.fmean(NUMBERS * 3)",
        "return statistics.mean(NUMBERS * 3)",
    ),
    "added_wait": ("return len(ROWS)", "time.sleep(0.001)\n    return len(ROWS)"),
    "deep_copy": ("return list(ROWS)", "return copy.deepcopy(ROWS)"),
    "uncompiled_pattern": (
        "return re.findall(r'\\d+', 'a1 b22')",
        "re.purge()\n    return [re.findall(r'\\d+|' * n, 'a1 b22') for n in range(9)]",
    ),
    "sort_in_loop": ("return [max(NUMBERS)] * 9", "return [sorted(NUMBERS)[-1] for _ in range(9)]"),
    "exceptions": (
        "for row in ROWS * 9:\n        row.get('size')",
        "for row in ROWS * 9:\n        try: row['size']\n        except KeyError: pass",
    ),
    "round_trip": ("return [dict(row) for row in ROWS]", "return json.loads(json.dumps(ROWS * 2))"),
    "larger_input": ("return sorted(NUMBERS[:200])", "return sorted(NUMBERS * 9)"),
    "new_helper": (
        "return ROWS[0]",
        "def check(row): return [str(row)]\n    return [*map(check, ROWS * 2)][0]",
    ),
}


def source(side):
    parts = [HEADER]
    for name, versions in PLANTED.items():
        decorator, body = re.fullmatch(r"(@.*\n)?((?s:.*))", versions[side]).groups("")
        parts.append(f"{decorator}def {name}_step():\n    {body}\n")
        parts.append(f"def {name}_stage():\n    return checksum(), {name}_step(), render()\n")
        parts.append(f"def {name}():\n    return render(), {name}_stage(), checksum()\n")
    return "\n".join(parts)


def main():
    suite = Suite(0, dict.fromkeys(PLANTED, lambda factor: "pass"))
    (suite.folder / "work.py").write_text(source(0))
    suite.pytest("--armprof-update", "--armprof-max-time=0.1")
    (suite.folder / "work.py").write_text(source(1))
    right = 0
    for name, entry in suite.gate()[1].items():
        first = entry["functions"][0]["name"] if "functions" in entry else entry["verdict"]
        right += first == f"{name}_step"
        print(f"{name}: {entry['ratio']:.1f}x, named first: {first}")
    print(f"the culprit was named first in {right} of {len(PLANTED)}")


if __name__ == "__main__":
    main()
