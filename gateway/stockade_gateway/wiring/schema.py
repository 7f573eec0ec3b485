"""The parts of /openapi.json that no one route's signature can give."""

from typing import Any

_SCHEMAS = "#/components/schemas/"


def completed(document: dict[str, Any]) -> dict[str, Any]:
    schemas = document["components"]["schemas"]

    # Hooks add these to a sandbox's description.
    sandbox = schemas["Sandbox"]
    del sandbox["additionalProperties"]
    sandbox["properties"]["egress"] = {"$ref": _SCHEMAS + "SandboxEgressView"}
    sandbox["properties"]["volumes"] = {"type": "array", "items": {"$ref": _SCHEMAS + "Mount"}}
    sandbox["required"] += ["egress", "volumes"]

    # A change to an app is checked as a whole new app, after it has been merged with the old one.
    fields = schemas["NewApp"]["properties"]
    nullable = {
        name: {"anyOf": [{key: field[key] for key in field if key != "default"}, {"type": "null"}]}
        for name, field in fields.items()
    }
    schemas["AppChange"] = {"type": "object", "properties": nullable, "additionalProperties": False}
    body = document["paths"]["/v1/apps/{app_id}"]["patch"]["requestBody"]["content"]["application/json"]
    body["schema"] = {"$ref": _SCHEMAS + "AppChange", "description": body["schema"]["description"]}
    return document
