"""The gateway's settings with each package's section: `[gateway.apps]`, or `STOCKADE_GATEWAY_APPS__…`."""

from pydantic import Field

from stockade_gateway.apps.settings import Settings as AppSettings
from stockade_gateway.core.settings import GatewaySettings
from stockade_gateway.databases.settings import Settings as DatabaseSettings
from stockade_gateway.deletions.requests import Settings as DeletionSettings
from stockade_gateway.ingress.ports import Settings as IngressSettings
from stockade_gateway.keys.roots import Settings as KeySettings
from stockade_gateway.sign_in.policy import Settings as SignInSettings
from stockade_gateway.templates.settings import Settings as TemplateSettings
from stockade_gateway.volumes.requests import Settings as VolumeSettings


class Settings(GatewaySettings):
    apps: AppSettings = Field(default_factory=AppSettings)
    databases: DatabaseSettings = Field(default_factory=DatabaseSettings)
    deletions: DeletionSettings = Field(default_factory=DeletionSettings)
    ingress: IngressSettings = Field(default_factory=IngressSettings)
    keys: KeySettings = Field(default_factory=KeySettings)
    sign_in: SignInSettings = Field(default_factory=SignInSettings)
    templates: TemplateSettings = Field(default_factory=TemplateSettings)
    volumes: VolumeSettings = Field(default_factory=VolumeSettings)
