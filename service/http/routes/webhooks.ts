import { createdWebhook, delivery, webhook, webhookRequest } from "../../api/webhooks.js";
import { createWebhook, deleteWebhook, listDeliveries, listWebhooks } from "../../webhooks/webhooks.js";
import { pageOf, paging } from "../parameters.js";
import { OPERATORS, type Route, route } from "../route.js";

export const webhookRoutes: Route[] = [
  route({
    method: "GET",
    path: "/v1/webhooks",
    id: "listWebhooks",
    summary: "List webhooks, without their secrets",
    access: OPERATORS,
    query: paging,
    answer: pageOf(webhook),
    handle: ({ service, actor, query }) => listWebhooks(service.context, actor, query),
  }),
  route({
    method: "POST",
    path: "/v1/webhooks",
    id: "createWebhook",
    summary: "Have later events posted to an address, and show the secret this once",
    access: OPERATORS,
    body: webhookRequest,
    status: 201,
    answer: createdWebhook,
    handle: ({ service, actor, body }) => createWebhook(service.context, actor, body),
  }),
  route({
    method: "DELETE",
    path: "/v1/webhooks/{id}",
    id: "deleteWebhook",
    summary: "Delete a webhook",
    access: OPERATORS,
    answer: webhook,
    handle: ({ service, actor, params }) => deleteWebhook(service.context, actor, params.id),
  }),
  route({
    method: "GET",
    path: "/v1/webhooks/{id}/deliveries",
    id: "listDeliveries",
    summary: "List a webhook's last 1,000 attempts, newest first",
    access: OPERATORS,
    query: paging,
    answer: pageOf(delivery),
    handle: ({ service, actor, params, query }) => listDeliveries(service.context, actor, params.id, query),
  }),
];
