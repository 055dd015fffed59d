"""The comments on a plan or a request."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers, viewsets
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from governance.comments import MAX_LENGTH, add_comment
from governance.models import Comment
from portal.api.auth.authentication import actor
from portal.api.common.fields import Input, UserField
from portal.api.common.idempotency import idempotent


class CommentSerializer(serializers.ModelSerializer[Comment]):
    author = UserField()

    class Meta:
        model = Comment
        fields = ["id", "author", "at", "text"]


class NewCommentSerializer(Input):
    text = serializers.CharField(max_length=MAX_LENGTH)


class CommentedViewSet(viewsets.ReadOnlyModelViewSet[Any]):
    @extend_schema(responses=CommentSerializer(many=True))
    @action(detail=True, pagination_class=None, filter_backends=[])
    def comments(self, request: Request, pk: str) -> Response:
        return Response(CommentSerializer(self.get_object().comments.select_related("author"), many=True).data)

    @extend_schema(request=NewCommentSerializer, responses={201: CommentSerializer})
    @comments.mapping.post
    @idempotent
    def comment(self, request: Request, pk: str) -> Response:
        made = add_comment(actor=actor(request), subject=self.get_object(), **NewCommentSerializer.read(request))
        return Response(CommentSerializer(made).data, status=201)
