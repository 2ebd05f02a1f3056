<?php
// A client for ../delivery-tracker.ts. Like a PHP web application, it opens a connection for each publish.
require 'PhpAmqpLib/autoload.php';

use PhpAmqpLib\Connection\AMQPStreamConnection;
use PhpAmqpLib\Message\AMQPMessage;

error_reporting(E_ERROR);
$app = json_decode(getenv('APP'));
$url = array_map('rawurldecode', parse_url($app->url));
$number = 0;

while (true) {
    try {
        $connection = new AMQPStreamConnection(
            $url['host'], $url['port'], $url['user'], $url['pass'], substr($url['path'], 1),
            connection_timeout: 60, read_write_timeout: 60
        );
        $channel = $connection->channel();
        if ($number === 0) echo "connected\n";
        if ($app->role === 'consumer') {
            $channel->basic_qos(0, $app->prefetch, false);
            $channel->basic_consume($app->queue, callback: function ($message) {
                echo 'received ', trim(substr($message->body, 0, 64)), "\n";
                $message->ack();
            });
            while (true) $channel->wait();
        }
        $outcome = 'confirmed';
        $channel->confirm_select();
        $channel->set_nack_handler(function () use (&$outcome) { $outcome = 'refused'; });
        $channel->basic_publish(new AMQPMessage("$app->id $number", ['delivery_mode' => 2]), $app->exchange, $app->key);
        $channel->wait_for_pending_acks();
        echo $outcome, ' ', $number++, ' ', round(microtime(true) * 1000), "\n";
        $connection->close();
        usleep(intdiv(1000000, $app->rate));
    } catch (Exception) {
        if ($app->role === 'publisher') echo "resent $number\n";
        usleep(100000);
    }
}
