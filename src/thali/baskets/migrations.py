"""The steps that bring an older basket model's tree up to date."""

from typing import Any

from thali.baskets.joint_migration import with_joint


def from_format_2(tree: dict[str, Any]) -> dict[str, Any]:
    return tree | {"record": with_joint(tree["record"])}
