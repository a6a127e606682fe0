"""Version 2 of learned codes for one key, as docs/internals/formats.md has it, in plain Python."""

import numpy as np

FACTORS = 957, 915, 1045, 1085, 417, 331, 411, 1737
SALT_MODULI = 65519, 65497, 65479, 65449


def _fold(x):
    x %= 2**64
    return x if x < 2**63 else 2**64 - 1 - x


def hash_of(weights, key):
    x = _fold((key + int(weights["seed"])) * 0x9E3779B97F4A7C15)
    return _fold(x * (x % (2**31 - 1) * 2 + 1))


def cell_and_tag(weights, key):
    mixed, tags = hash_of(weights, key), weights["tags"]
    pilot = int(weights["pilots"][mixed % len(weights["pilots"])])
    cell = _fold(mixed * (pilot * 0xD6E8FEB86659FD92 + 0xA0761D6478BD642F)) % len(tags)
    return cell, mixed % 251 - 128 if tags.itemsize == 1 else mixed % 65521 - 32768


def _row(layout, weights, key, level):
    words, bits = layout["words"], layout["code_bits"][level]
    spots = 14 * words[level] - 1 - 2 * level
    if layout.get("numbered"):
        stride = int(spots * 0.618)
        while np.gcd(stride, spots) > 1:
            stride += 1
    mixed = key * stride if layout.get("numbered") else hash_of(weights, key)
    word, place = divmod(mixed % spots, 14)
    window = int(weights["words"].view("<u8")[sum(words[:level]) + word]) >> 4 * place & 0xFFF
    code = (mixed % SALT_MODULI[level] * (window >> 4) + (window << 12)) % 2**16 >> (16 - bits)
    return max(code - (2**bits - layout["rows"]), 0)


def _matrix(weights, name):
    return weights[name] / (128 if weights[name].dtype == np.int8 else 1)


def _book_row(weights, suffix, row, book):
    found = _matrix(weights, f"codebooks{suffix}")[row]
    if f"scales{suffix}" in weights:
        found = found * weights[f"scales{suffix}"][book]
    if f"basis{suffix}" in weights:
        found = found @ _matrix(weights, f"basis{suffix}")[book * len(found) :][: len(found)]
    return found


def _values(stage, codes):
    stream, end, found = int.from_bytes(codes.tobytes(), "little"), 0, []
    for column, bits in enumerate(map(int, stage["bits"])):
        end += bits
        start = 8 * (max(end - 1, 0) // 8 - 1)
        pair = (stream << 8) >> (start + 8) & 0xFFFF
        if stage.get("plain"):
            phase = (pair >> (end - start - bits)) % 2**bits / 2**bits
        else:
            phase = pair * FACTORS[column % 8] / 2 ** (end - start)
        u = (phase + 2.0 ** -(bits + 1)) % 1 - 0.5
        found.append(u / (1 - stage.get("curve", 0) * u * u))
    return np.array(found) * (2 ** ((int(codes[-1]) - 160) / 8) if stage.get("gains") else 1)


def read(layout, weights, key, member=0):
    is_numbered = layout.get("numbered")
    key += sum(layout.get("members", [])[:member]) if is_numbered else member * 0x6A09E667F3BCC909
    cell = key if is_numbered else None
    if "tags" in weights:
        cell, tag = cell_and_tag(weights, key)
        cell = cell if weights["tags"][cell] == tag else None
    if layout.get("exact"):
        return weights["values"][-1 if cell is None else cell]
    rows = [_row(layout, weights, key, level) for level in range(len(layout.get("words", [])))]
    if not (is_numbered or cell is not None or any(rows[:1])):
        return weights["defaults"][member]
    total = weights["offset"].astype(float)
    for level, row in enumerate(rows):
        total += _book_row(weights, "", level * layout["rows"] + row, 0)
    for number, stage in enumerate(layout["stages"]):
        if cell is not None and stage.get("marked"):
            marks = np.unpackbits(weights[f"marks_{number}"][:, 0], bitorder="little")
            cell = int(marks[:cell].sum()) if marks[cell] else None
        if cell is None or not 0 <= cell - stage.get("first", 0) < stage["count"]:
            continue
        codes = weights[f"codes_{number}"][cell - stage.get("first", 0)]
        if "bits" in stage:
            values = _values(stage, codes) * weights[f"scales_{number}"]
            total += values @ _matrix(weights, "axes") if "axes" in weights else values
        for book, code in enumerate(codes if "rows" in stage else ()):
            total += _book_row(weights, f"_{number}", book * stage["rows"] + int(code), book)
    return total
