"""Where a daemon learns which VM it is on."""

import pytest

from podnic.model.base import Metadata
from podnic.model.kube.core import Node
from podnic.providers.qingcloud.instance import ANNOTATION, find_instance_id


@pytest.mark.parametrize(
    ("flag", "annotation", "content", "found"),
    [
        ("i-flag", "i-node", b"i-file", "i-flag"),
        ("", " i-node ", b"i-file", "i-node"),
        (None, "", b"i-file\n", "i-file"),
        (None, None, b"\xef\xbb\xbfi-file\r\n", "i-file"),
        (None, None, b"\xff\xfe", ""),
        (" ", None, None, ""),
    ],
)
def test_the_flag_then_the_annotation_then_the_file(tmp_path, flag, annotation, content, found):
    file, node = tmp_path / "instance-id", None
    if content:
        file.write_bytes(content)
    if annotation is not None:
        node = Node(metadata=Metadata(name="a", annotations={ANNOTATION: annotation}))
    assert find_instance_id(flag, node, file) == found
