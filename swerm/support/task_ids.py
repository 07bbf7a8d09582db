"""The one rule by which task ids are compared."""


def canonical_id(instance_id: str) -> str:
    """The form in which two ids of one task are equal.

    Image names are in lower case, so harnesses and exporters often write a task's id in lower case too.
    """
    return instance_id.strip().lower()
