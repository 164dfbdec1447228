"""Images named as AWS names its Deep Learning AMIs; moto's own date from 2017."""

import hashlib
import json
import os
from pathlib import Path

_AMAZON = "898082745236"
_NAMES = [
    "Deep Learning OSS Nvidia Driver AMI GPU PyTorch 2.9 (Ubuntu 24.04) 20261220",
    "Deep Learning OSS Nvidia Driver AMI GPU PyTorch 2.14 (Ubuntu 26.04) 20261107",
    "Deep Learning OSS Nvidia Driver AMI GPU PyTorch 2.14 (Ubuntu 26.04) 20261212",
    "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 22.04) 20261218",
    "Deep Learning Base OSS Nvidia Driver GPU AMI (Ubuntu 24.04) 20261215",
]


def publish_images(folder: Path) -> None:
    images = [
        {
            "ami_id": f"ami-{hashlib.sha256(name.encode()).hexdigest()[:17]}",
            "name": name,
            "owner_id": _AMAZON,
            "public": True,
            "architecture": "x86_64",
            "virtualization_type": "hvm",
            "root_device_type": "ebs",
        }
        for name in _NAMES
    ]
    file = folder / "images.json"
    file.write_text(json.dumps(images))
    os.environ["MOTO_AMIS_PATH"] = str(file)
    os.environ["MOTO_ENABLE_AMI_VALIDATION"] = "true"
