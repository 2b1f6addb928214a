"""Small versions of the three PASCAL VOC archives, in the official layout.

    for name, value in write_voc_archives(shared, tmp_path / "archives").items():
        monkeypatch.setenv(name, value)
    open_dataset("tfds:voc/2007+2012")  # or a subprocess, which inherits the environment

To test downloading, set YOLOJAX_VOC_ARCHIVES to an empty directory, and YOLOJAX_VOC_MIRRORS to a loopback
server for the archives.
"""

import hashlib
import io
import tarfile
from pathlib import Path

# archive -> (year, split -> slice of the 100 sorted image ids)
ARCHIVE_CONTENTS = {
    "VOCtrainval_06-Nov-2007.tar": ("2007", {"train": slice(0, 25), "val": slice(25, 40)}),
    "VOCtest_06-Nov-2007.tar": ("2007", {"test": slice(40, 60)}),
    "VOCtrainval_11-May-2012.tar": ("2012", {"train": slice(60, 85), "val": slice(85, 100)}),
}


def write_voc_archives(shared: Path, directory: Path) -> dict[str, str]:
    """Write the archives to `directory`. Return the environment that selects them, without mirrors."""
    source = shared / "data/voc2012_100"
    image_ids = sorted(image.stem for image in (source / "images").iterdir())
    directory.mkdir(parents=True, exist_ok=True)
    checksums = []
    for name, (year, splits) in ARCHIVE_CONTENTS.items():
        files = {
            f"ImageSets/Main/{split}.txt": "\n".join(image_ids[id_slice]).encode()
            for split, id_slice in splits.items()
        }
        for image_id in (image_id for id_slice in splits.values() for image_id in image_ids[id_slice]):
            files[f"JPEGImages/{image_id}.jpg"] = (source / f"images/{image_id}.jpg").read_bytes()
            files[f"Annotations/{image_id}.xml"] = (
                source / f"gts/pascalvoc_format/{image_id}.xml"
            ).read_bytes()
        with tarfile.open(directory / name, "w") as tar:
            for path, content in files.items():
                member = tarfile.TarInfo(f"VOCdevkit/VOC{year}/{path}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))
        checksums.append(f"{hashlib.sha256((directory / name).read_bytes()).hexdigest()}  {name}\n")
    (directory / "SHA256SUMS").write_text("".join(checksums))
    return {
        "YOLOJAX_VOC_ARCHIVES": str(directory),
        "YOLOJAX_VOC_CHECKSUMS": str(directory / "SHA256SUMS"),
        "YOLOJAX_VOC_MIRRORS": "",
    }
