"""`seeds.py TARGET FOLDER` writes a fuzz target's seed inputs.

In a seed of several files, form feeds part them.
"""

import gzip
import io
import json
import sys
from pathlib import Path

import numpy as np


def npy(values):
    saved = io.BytesIO()
    np.save(saved, values)
    return saved.getvalue()


SOURCE = {"type": "file", "channels": [0], "source": "a.wav"}
TRANSFORMS = [
    {"name": "Speed", "kwargs": {"factor": 1.1}},
    {"name": "Resample", "kwargs": {"target_sampling_rate": 8000}},
]
CUT = {"id": "c", "type": "MonoCut", "start": 0, "duration": 2, "channel": 0}
CUT["supervisions"] = [{"id": "s_sp1.1", "start": 0.5, "duration": 1, "text": "hi", "channel": [0]}]
CUT["recording"] = {"id": "r", "duration": 3, "sources": [SOURCE], "transforms": TRANSFORMS}
MASKS = [[[0, 0, 1, 1, 2, 0]], {"counts": [5, 7], "size": [3, 4]}, {"counts": "3321N", "size": [3, 4]}]
COCO = {
    "images": [{"id": 1, "file_name": "a.jpg", "width": 4, "height": 3}],
    "annotations": [
        {
            "image_id": 1,
            "category_id": 2,
            "bbox": [0, 0, 1.5, 1],
            "area": 1,
            "iscrowd": 1,
            "segmentation": mask,
        }
        for mask in MASKS
    ],
    "categories": [{"id": 2, "name": "a"}],
}
BOX = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox>"
SIZE = "<size><width>4</width><height>3</height></size>"
LEXICON = ";;; x\nREAD(2)  R EH1 D # y\r\nice cream\tAY S \U0001f366\n"

SEEDS = {
    "arrays": [
        npy(np.ones((2, 3, 2), ">f2", order="F")) + b"\f" + npy(np.arange(2)),
        npy(np.ones((1, 2), "u1")) + b"\f" + npy(np.ones((1, 1), "f4")),
        b"\0\0\x0b\2\0\0\0\2\0\0\0\1abcd\f\0\0\x08\1\0\0\0\2\1\2",
    ],
    "boxes": [
        json.dumps(COCO),
        f"<annotation>{SIZE}<object><name>a</name><difficult>1</difficult>{BOX}</object></annotation>",
        "0 .5 .5 1 1\n1 0 0 1 0 1 1",
    ],
    "config": [
        "task = a # b\n[optim]\nlr = 1e-3, 2\nname = 'x y'\n[a.b]\n"
        "c = 2.5epochs\nd = 1h30min\ne = 5%\nf = ~/a\ng = yes"
    ],
    "exif": [
        b"II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0",
        b"MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\3\0\0",
    ],
    "lexicon": [LEXICON, LEXICON.encode("utf-16"), gzip.compress(LEXICON.encode())],
    "speech": [
        json.dumps([CUT]),
        '{"audio_filepath": "a.wav", "text": "hi", "offset": 1, "duration": 2}',
        'title\npath;text;start;end\na.wav;"a ""b""\nc";1;2',
        "r a.wav\nq cat x |\fsp0.9-u hi\fsp0.9-u r 0 -1 0",
    ],
    "tables": [
        'title\n,a,b,y\n0,"1,234.5",red,cat\n1,2,"b""\nc",dog',
        "a;y\n1.234,5;3\n\u22122,5;NA",
        "a\ty\nhi there\tho",
        '{"a": [1, 2], "b": {"c": null}, "y": 0.5}\n{"a": [3, 4], "y": true}',
    ],
}

if __name__ == "__main__":
    for number, seed in enumerate(SEEDS[sys.argv[1]]):
        Path(sys.argv[2], f"seed-{number}").write_bytes(seed if isinstance(seed, bytes) else seed.encode())
