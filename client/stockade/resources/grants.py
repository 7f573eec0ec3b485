"""What the gateway says about grants."""

from datetime import datetime

from stockade.models import Model


class AccessGrant(Model):
    id: str
    resource: str
    grantee: str
    grantee_name: str
    created_at: datetime
