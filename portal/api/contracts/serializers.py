from typing import Any

from rest_framework import serializers

from portal.api.common.fields import AccountField, ClusterField, Input, MomentField, reason_field
from scheduling.clusters import contracts
from scheduling.models import Contract, Override, ProtectionGrant


class ProtectionGrantSerializer(serializers.ModelSerializer[ProtectionGrant]):
    project = AccountField()
    cluster = ClusterField()
    approved_by = serializers.CharField(source="approved_by.username")

    class Meta:
        model = ProtectionGrant
        fields = ["id", "project", "cluster", "protection_s", "expires_at", "approved_by", "approved_at", "reason"]


class NewProtectionGrantSerializer(Input):
    project = AccountField()
    cluster = ClusterField()
    protection_s = serializers.IntegerField()
    expires_at = MomentField()
    reason = reason_field(required=True)


class ContractSerializer(serializers.ModelSerializer[Contract]):
    class Meta:
        model = Contract
        fields = list(contracts.TERMS)


class ContractQuerySerializer(Input):
    account = AccountField(required=False, help_text="A path. Left out: the cluster's own terms.")


class ContractTermsSerializer(ContractQuerySerializer):
    def get_fields(self) -> dict[str, Any]:
        lifted = "With an account, null lifts its override."
        terms = {
            term: serializers.IntegerField(required=False, allow_null=True, help_text=lifted)
            for term in contracts.TERMS
        }
        return {**super().get_fields(), **terms}


class ContractChangeSerializer(ContractTermsSerializer):
    reason = reason_field()


class OverrideSerializer(serializers.ModelSerializer[Override]):
    account = AccountField()

    class Meta:
        model = Override
        fields = ["account", "term", "value"]
