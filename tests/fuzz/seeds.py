"""`seeds.py TARGET FOLDER` writes a fuzz target's seed inputs.

In a seed of several files, form feeds part them.
"""

import gzip
import io
import json
import struct
import sys
from pathlib import Path

import numpy as np
import soundfile
from PIL import Image
from pt2_seeds import pt2_seeds


def npy(values):
    saved = io.BytesIO()
    np.save(saved, values)
    return saved.getvalue()


def image(kind, mode, **options):
    saved = io.BytesIO()
    Image.radial_gradient("L").resize((5, 3)).convert(mode).save(saved, kind, **options)
    return saved.getvalue()


def bmp(bits, compression, table, pixels):
    header = struct.pack("<IiiHHI20x", 40, 4, 2, 1, bits, compression) + table
    return b"BM" + struct.pack("<8xI", 14 + len(header)) + header + pixels


def sound(kind, subtype):
    saved = io.BytesIO()
    soundfile.write(saved, np.sin(np.arange(200)).reshape(-1, 2), 8000, subtype, format=kind)
    return saved.getvalue()


SOURCE = {"type": "file", "channels": [0], "source": "a.wav"}
TRANSFORMS = [
    {"name": "Speed", "kwargs": {"factor": 1.1}},
    {"name": "Resample", "kwargs": {"target_sampling_rate": 8000}},
]
CUT = {"id": "c", "type": "MonoCut", "start": 0, "duration": 2, "channel": 0}
CUT["supervisions"] = [{"id": "s_sp1.1", "start": 0.5, "duration": 1, "text": "hi", "channel": [0]}]
CUT["recording"] = {"id": "r", "duration": 3, "sources": [SOURCE], "transforms": TRANSFORMS}
PLAIN_CUT = CUT | {"recording": {"id": "r", "duration": 3, "sampling_rate": 8000, "sources": [SOURCE]}}
TRACKS = [
    {"type": "MonoCut", "cut": PLAIN_CUT, "is_snr_reference": True},
    {"type": "MonoCut", "cut": PLAIN_CUT, "offset": 1, "snr": 10, "mute": False},
    {"type": "PaddingCut", "cut": {"duration": 1}, "offset": 3},
]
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
        '<?xml version="1.0" encoding="GBK"?><annotation><path>C:\\x\\a.jpg</path></annotation>',
        json.dumps(COCO).replace("a.jpg", "/data/local-files/?d=x/%61.jpg"),
        "0 .5 .5 1 1\n1 0 0 1 0 1 1",
        "0 .5 .5 .5 .5 .4 .4 2 0 0 0",
        "# x\nclasses = 2\ntrain = data/train.txt\nnames = data/obj.names\fa\nb\f/home/x/a.jpg",
    ],
    "chunks": [struct.pack(">QII", 24, 20, 10) + b"\x1aa\1\0\x50aaaaa" + b"\0\0\0\4abcd", b"\2abc\x20\2"],
    "config": [
        "task = a # b\n[optim]\nlr = 1e-3, 2\nname = 'x y'\n[a.b]\n"
        "c = 2.5epochs\nd = 1h30min\ne = 5%\nf = ~/a\ng = yes"
    ],
    "exif": [
        b"II*\0\x08\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0",
        b"MM\0*\0\0\0\x08\0\1\1\x12\0\3\0\0\0\1\0\3\0\0",
    ],
    "images": [
        *(image("BMP", mode) for mode in ["1", "P", "RGB", "RGBA"]),
        bmp(8, 1, bytes(32), b"\1\5\0\3\1\2\3\0\0\0\0\2\1\0\2\7\0\1"),
        bmp(4, 2, bytes(32), b"\0\4\x12\x34\0\0\4\x56\0\1"),
        bmp(16, 3, struct.pack("<3I", 0xF800, 0x7E0, 0x1F), bytes(16)),
        *(image("TIFF", mode) for mode in ["RGBA", "I;16", "F"]),
        *(image("PNG", mode) for mode in ["LA", "I;16"]),
        image("WEBP", "RGBA", lossless=True),
    ],
    "lexicon": [LEXICON, LEXICON.encode("utf-16"), gzip.compress(LEXICON.encode())],
    "sound": [
        sound("WAV", "PCM_16") + b"\1" * 300,
        sound("WAV", "FLOAT"),
        sound("AIFF", "PCM_16"),
        sound("MP3", "MPEG_LAYER_III"),
        (b"OggS\0\2" + bytes(20) + b"\1\2ab" + b"OggS\0\4" + bytes(21)) * 2,
    ],
    "pt2": pt2_seeds(),
    "speech": [
        'a|Dr. "X"|Doctor "X"\na.wav|7|hi',
        'path\tsentence\tstart_ms\tend_ms\tchannel\na.wav\t"hi\t10\t900\tB',
        '{"u": {"wav": {"file": "{data_root}/a.wav", "start": 0, "stop": 800}, "words": "hi"}}',
        json.dumps([CUT]),
        json.dumps({"id": "m", "type": "MixedCut", "tracks": TRACKS}),
        '{"audio_filepath": "a.wav", "text": "hi", "offset": 1, "duration": 2}',
        'title\npath;text;start;end\na.wav;"a ""b""\nc";1;2',
        "r a.wav\nq cat x |\fsp0.9-u hi\fsp0.9-u r 0 -1 0",
    ],
    "tables": [
        'title\n,a,b,y\n0,"1,234.5",red,cat\n1,2,"b""\nc",dog',
        "a;y\n1.234,5;3\n\u22122,5;NA",
        "a\ty\nhi there\tho",
        '{"a": [1, 2], "b": {"c": null}, "y": 0.5}\n{"a": [3, 4], "y": true}',
        'id\ta\tb\ty\n1\t\t"red\t3\n2\tNaN\t"b ""c"""\t7',
        '"a","b","y"\n"r1",1,"red",2\n"r2",NA,"blue",3',
        '{"a": NaN, "b": "red", "y": 1}\n{"a": -Infinity, "y": 2}',
    ],
    "text": [
        '<refset>\n<doc docid="a">\n<seg id="1">x &amp; y</seg>\n</doc>\n</refset>',
        "<url>x</url>\nhi\n",
        b"PAR1\x15\0",
        b"PK\3\4\0xl/",
    ],
}

if __name__ == "__main__":
    for number, seed in enumerate(SEEDS[sys.argv[1]]):
        Path(sys.argv[2], f"seed-{number}").write_bytes(seed if isinstance(seed, bytes) else seed.encode())
