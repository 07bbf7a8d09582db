"""A real S3 server on loopback."""

from contextlib import contextmanager

import pyarrow.fs

from tests import servers

KEYS = {"AWS_ACCESS_KEY_ID": "test", "AWS_SECRET_ACCESS_KEY": "test", "AWS_EC2_METADATA_DISABLED": "true"}


def address(name, port):
    return f"s3://bucket/{name}?scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{port}"


@contextmanager
def s3_server(folder, port):
    folder.mkdir(exist_ok=True)
    ports = {name: servers.free_port() for name in ("master.port", "volume.port", "filer.port")}
    ports |= {f"{name}.grpc": servers.free_port() for name in [*ports, "s3.port"]} | {
        "s3.port": port,
        "s3.port.iceberg": 0,
    }
    saved = folder / "ports"  # A restarted server must keep its ports.
    flags = saved.read_text().split() if saved.exists() else [f"-{name}={number}" for name, number in ports.items()]
    saved.write_text(" ".join(flags))
    options = [
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=64",
        "-volume.max=0",
    ]
    with servers.process(["weed", "server", f"-dir={folder}", "-s3", *options, *flags], port, KEYS) as child:
        pyarrow.fs.S3FileSystem(
            endpoint_override=f"http://127.0.0.1:{port}", region="us-east-1", allow_bucket_creation=True
        ).create_dir("bucket")
        yield child
