"""References, dimension scales, links and attributes that a user adds to `/table` with h5py."""

import h5py
import numpy as np

ATTRIBUTES = {"note": "measured", b"temp\xe9rature": 21, "gains": np.arange(3.0)}


def list_annotated_objects(file, names):
    table = file["table"]
    categories = [table[name].attrs.get("CATEGORIES") for name in names]
    return [file, table, *(table[name] for name in names), *(file[c] for c in categories if c)]


def add_referrers(file, names):
    """Adds every kind of referrer to the columns `names`, and returns `describe_referrers`."""
    table, user = file["table"], file.create_group("user")
    columns = [table[name] for name in names]
    for target in list_annotated_objects(file, names):
        for name, value in ATTRIBUTES.items():
            target.attrs[name] = value
        target.attrs["related"] = columns[0].ref
    user.attrs["table"] = table.ref
    user.create_dataset("references", data=[c.ref for c in columns], dtype=h5py.ref_dtype)
    user.create_dataset("regions", data=[columns[0].regionref[:1]], dtype=h5py.regionref_dtype)
    pair = np.dtype([("id", "i4"), ("column", h5py.ref_dtype)])
    user.create_dataset("pairs", data=np.array([(1, columns[1].ref)], pair))
    user["hard"], user["soft"] = columns[0], h5py.SoftLink(columns[1].name)

    user["image"], user["scale"] = np.zeros((4, 2)), np.arange(4)
    columns[0].make_scale("axis")
    user["scale"].make_scale("scale")
    user["image"].dims[0].attach_scale(columns[0])
    columns[1].dims[0].attach_scale(user["scale"])
    return describe_referrers(file, names)


def describe_referrers(file, names):
    """The target of each referrer, as a column name, and the values of the attributes."""
    table, user = file["table"], file["user"]

    def get_column_name(target):
        return next(name for name in names if table[name] == target)

    first, second = table[names[0]], table[names[1]]
    return {
        "attributes": [
            [repr(target.attrs[name]) for name in ATTRIBUTES]
            + [get_column_name(file[target.attrs["related"]])]
            for target in list_annotated_objects(file, names)
        ],
        "table": file[user.attrs["table"]].name,
        "references": [get_column_name(file[reference]) for reference in user["references"]],
        "regions": [get_column_name(file[reference]) for reference in user["regions"]],
        "pairs": get_column_name(file[user["pairs"][0]["column"]]),
        "links": [get_column_name(user["hard"]), get_column_name(user["soft"])],
        "scales": [get_column_name(user["image"].dims[0]["axis"]), second.dims[0]["scale"].name],
        "attached": [
            h5py.h5ds.is_attached(user["image"].id, first.id, 0),
            h5py.h5ds.is_attached(second.id, user["scale"].id, 0),
        ],
    }
