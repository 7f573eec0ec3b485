"""The published OCSF schema, as the package `ocsf-json-schema` carries it."""

from functools import cache

from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema


@cache
def _validator(version, class_uid, profiles):
    schema = OcsfJsonSchemaEmbedded(get_ocsf_schema(version=version))
    name = schema.lookup_class_name_from_uid(class_uid=class_uid)
    return Draft202012Validator(schema.get_class_schema(class_name=name, profiles=list(profiles)))


def ocsf_faults(item):
    metadata = item["metadata"]
    validator = _validator(metadata["version"], item["class_uid"], tuple(metadata.get("profiles", ())))
    return [
        f"{metadata['event_code']} {error.json_path}: {error.message[:200]}"
        for error in validator.iter_errors(item)
    ]
