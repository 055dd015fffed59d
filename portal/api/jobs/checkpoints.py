"""What a running job calls, with the token of its attempt."""

from drf_spectacular.utils import extend_schema
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from portal.api.auth.authentication import BearerAuthentication, IsAttempt
from scheduling.jobs import checkpoints
from scheduling.models import Attempt


class CheckpointView(APIView):
    authentication_classes = [BearerAuthentication]
    permission_classes = [IsAttempt]

    @extend_schema(request=None, responses={204: None})
    def post(self, request: Request) -> Response:
        """Say that the attempt whose token this call carries has just saved its work."""
        assert isinstance(request.auth, Attempt)
        checkpoints.report_own_checkpoint(request.auth)
        return Response(status=204)
